"""A job writes only files that do not exist, or that its checkpoint lists."""

import numpy as np
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.images import runner
from jaxnn.storage.output_directory import lock_output_directory
from jaxnn.tables.reports.writer import write_report_files

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 6, 6), np.uint8)
LABELS = np.arange(60) % 2
COMPARISON = ["backprop", "fa"]
USER_CONTENT = b"user content"


def train_model(out, **options):
    data = jaxnn.ImageSet(IMAGES[:48], LABELS[:48], IMAGES[48:], LABELS[48:])
    net = jaxnn.Network((6, 6), [jaxnn.Dense(2)])
    return jaxnn.train_mnist(data, net, out=out, **{"epochs": 1, **options})


def read_files(directory):
    paths = filter(lambda path: path.is_file(), directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(USER_CONTENT)


def assert_rejected_before_training(directory, message, **options):
    expected = read_files(directory)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=message):
        patch.setattr(runner, "train_epochs", lambda _: pytest.fail("Training started."))
        train_model(directory, **options)
    assert read_files(directory) == expected


@pytest.fixture(scope="module")
def regression():
    x = np.random.default_rng(0).uniform(size=(60, 2))
    return jaxnn.fit(x, x.sum(1), recipe="classic", epochs=1)


@pytest.mark.parametrize("options", [{}, {"rule": COMPARISON, "runs": 2}])
def test_every_training_output_is_rejected_if_it_exists(tmp_path, options):
    train_model(tmp_path / "reference", **options)
    names = read_files(tmp_path / "reference")
    assert len(names) >= 9
    for index, name in enumerate(names):
        for resume in False, True:
            directory = tmp_path / f"{index}-{resume}"
            write_user_file(directory / name)
            message = name.rpartition("/")[2]
            assert_rejected_before_training(directory, message, resume=resume, **options)


def test_every_report_output_is_rejected_if_it_exists(tmp_path, regression):
    jaxnn.write_report(tmp_path / "reference", regression)
    names = read_files(tmp_path / "reference")
    assert len(names) >= 8
    for name in names:
        write_user_file(tmp_path / name / name)
        with pytest.raises(InputError, match=name):
            jaxnn.write_report(tmp_path / name, regression)
        with (
            pytest.raises(InputError, match=name),
            lock_output_directory(tmp_path / name, "regress"),
        ):
            pass
        assert read_files(tmp_path / name) == {name: USER_CONTENT}


def test_report_is_written_beside_model(tmp_path, regression):
    write_user_file(tmp_path / "model.npz")
    jaxnn.write_report(tmp_path, regression)
    assert (tmp_path / "model.npz").read_bytes() == USER_CONTENT
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("rule", ["backprop", COMPARISON])
def test_unrelated_files_and_existing_lock_are_preserved(tmp_path, rule):
    names = ["notes.txt", ".lock", "fields.png", "fa/notes.txt", "fa/.lock"]
    for name in names:
        write_user_file(tmp_path / name)
    train_model(tmp_path, rule=rule, no_plots=True)
    files = read_files(tmp_path)
    assert "report.json" in files
    assert {files[name] for name in names} == {USER_CONTENT}


def test_file_named_like_rule_subdirectory_is_rejected(tmp_path):
    write_user_file(tmp_path / "fa")
    assert_rejected_before_training(tmp_path, "Cannot write to", rule=COMPARISON)
    assert not (tmp_path / "backprop").exists()


def test_locked_rule_subdirectory_is_rejected(tmp_path):
    with lock_output_directory(tmp_path / "fa", "mnist"):
        assert_rejected_before_training(tmp_path, "Another command", rule=COMPARISON)


@pytest.mark.parametrize(
    ("rule", "name"),
    [("fa", "fields.png"), (COMPARISON, "fa/fields.png"), (COMPARISON, "learning_curve.png")],
)
def test_resume_rejects_file_that_checkpoint_does_not_list(tmp_path, rule, name):
    train_model(tmp_path, rule=rule, no_plots=True)
    write_user_file(tmp_path / name)
    message = name.rpartition("/")[2]
    assert_rejected_before_training(tmp_path, message, rule=rule, epochs=2, resume=True)


def test_resume_replaces_listed_files_after_resume_without_plots(tmp_path):
    train_model(tmp_path)
    first_curve = (tmp_path / "learning_curve.png").read_bytes()
    train_model(tmp_path, epochs=2, resume=True, no_plots=True)
    train_model(tmp_path, epochs=3, resume=True)
    assert (tmp_path / "learning_curve.png").read_bytes() != first_curve


def test_file_created_during_training_is_preserved_and_run_is_resumable(tmp_path, monkeypatch):
    train_epochs = runner.train_epochs

    def train_then_write_model(experiment):
        yield from train_epochs(experiment)
        write_user_file(tmp_path / "model.npz")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="model.npz"):
        patch.setattr(runner, "train_epochs", train_then_write_model)
        train_model(tmp_path, no_plots=True)
    assert_rejected_before_training(tmp_path, "model.npz", resume=True, no_plots=True)

    (tmp_path / "model.npz").rename(tmp_path / "moved.npz")
    train_model(tmp_path, resume=True, no_plots=True)
    assert isinstance(jaxnn.load(tmp_path / "model.npz"), jaxnn.Classifier)


@pytest.mark.parametrize(("saved", "requested"), [("fa", COMPARISON), (COMPARISON, "fa")])
def test_resume_rejects_switch_between_one_rule_and_comparison(tmp_path, saved, requested):
    train_model(tmp_path, rule=saved, no_plots=True)
    assert_rejected_before_training(tmp_path, "comparison", rule=requested, resume=True)


def test_resume_plots_same_fields_without_initial_model(tmp_path):
    train_model(tmp_path)
    expected = (tmp_path / "fields.png").read_bytes()
    for name in "initial.npz", "fields.png":
        (tmp_path / name).unlink()
    train_model(tmp_path, resume=True)
    assert (tmp_path / "fields.png").read_bytes() == expected


@pytest.mark.parametrize("name", ["report.json", "residuals.png"])
def test_file_created_during_report_is_preserved(tmp_path, regression, name):
    with lock_output_directory(tmp_path, "report") as directory:
        write_user_file(tmp_path / name)
        with pytest.raises(InputError, match=name):
            write_report_files(directory, regression, regression.report, plots=True)
    assert (tmp_path / name).read_bytes() == USER_CONTENT
