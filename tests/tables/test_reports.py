"""The report of a fit: its schema, importances, effects, largest residuals and HTML page."""

import base64
import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn import InputError
from jaxnn.tables.reports import schema
from jaxnn.tables.reports.effects import compute_influence
from jaxnn.tables.reports.text import format_report

SCRIPT = "<script>alert(1)</script>"


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.urls += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def fit_small_model(x, y=None, **options):
    return jaxnn.fit(x, y, **{"recipe": "lm", "epochs": 60} | options)


def test_report_has_the_keys_of_its_schema(rng):
    x = {"year": np.arange(60) // 3 * 1.5, "speed": rng.random(60)}
    report = compute_influence(fit_small_model(x, x["speed"] ** 2, time="year"))
    assert report.keys() == schema.FitReport.__annotations__.keys() - {"test"}
    assert report["validation"]["y"]["model"].keys() == schema.Scores.__required_keys__
    assert report["members"][0].keys() >= schema.MemberSummary.__required_keys__
    assert report["columns"]["speed"].keys() == schema.ColumnSummary.__required_keys__
    assert report["forecast_of"].keys() == schema.ForecastSummary.__required_keys__
    assert report["importance"]["y"][0].keys() == schema.ImportanceGroup.__required_keys__
    assert report["effects"]["y"][0].keys() == schema.Effect.__required_keys__


def test_correlated_input_without_effect_gets_no_importance(rng):
    cause, noise = rng.normal(size=(2, 800))
    wood = rng.choice(["oak", "elm"], 800)
    x = {"cause": cause, "proxy": 0.8 * cause + 0.6 * noise, "wood": wood}
    model = fit_small_model(x, cause**2 + 3 * (wood == "oak"))
    report = compute_influence(model)

    increases = {group["label"]: group["rise"] for group in report["importance"]["y"]}
    expected_increase = 2**0.5 * np.std(model.held_out.raw[:, 0] ** 2)
    assert increases["cause"] == pytest.approx(expected_increase, rel=0.15)
    assert increases["proxy"] < 0.05

    effects = {effect["input"]: effect for effect in report["effects"]["y"]}
    expected_curve = np.square(effects["cause"]["at"]) + 3 * np.mean(wood == "oak")
    np.testing.assert_allclose(effects["cause"]["mean"], expected_curve, atol=0.2)
    assert np.ptp(effects["proxy"]["mean"]) < 0.1
    assert sum(effects["proxy"]["rows"]) == pytest.approx(1)
    level_means = dict(zip(effects["wood"]["at"], effects["wood"]["mean"], strict=True))
    assert level_means["oak"] - level_means["elm"] == pytest.approx(3, abs=0.05)


def test_spectrum_is_permuted_as_a_group_and_its_peak_ranks_first(rng):
    channel = np.arange(30)
    offset, tilt, fat, heat = rng.normal(size=(4, 300, 1))
    peak = np.exp(-((channel - 20) ** 2) / 8)
    spectra = 10 * offset + tilt * channel / 30 + 0.1 * fat * peak + rng.normal(0, 1e-3, (300, 30))
    y = (fat + heat / 2).ravel()
    report = compute_influence(fit_small_model(np.hstack([spectra, heat]), y, hidden=2))

    spectrum_group, heat_group = report["importance"]["y"]
    assert len(spectrum_group["inputs"]) == 30
    assert list(heat_group["inputs"]) == ["31"]
    assert spectrum_group["rise"] == pytest.approx(2**0.5, rel=0.2)
    assert next(iter(spectrum_group["inputs"])) in ("20", "21", "22")
    assert max(np.ptp(effect["mean"]) for effect in report["effects"]["y"]) < np.ptp(y)


def test_report_is_self_contained_escapes_text_and_lists_largest_residuals(rng, tmp_path):
    heat = rng.uniform(0, 10, 200)
    wood = rng.choice([SCRIPT, "樫"], 200)
    y = 1000 * heat + 20_000 + rng.normal(0, 100, 200)
    y[50] += 3000
    y[70] = 2_500_000  # an outlier, which the fit excludes
    frame = pd.DataFrame({"温度": heat, SCRIPT: wood, "=price\x1b[2J": y.round()})
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = fit_small_model(tmp_path / "t.csv", 3, recipe="auto")
    directory = tmp_path / "out"
    jaxnn.write_report(directory, model)

    page = ParsedPage((directory / "report.html").read_text("utf-8"))
    assert not page.tags & {"script", "link", "iframe"}
    assert SCRIPT in page.text
    assert all(url.startswith(("#", "data:image/svg")) for url in page.urls)
    data_urls = [url for url in page.urls if url.startswith("data:")]
    figures = [base64.b64decode(url.split(",")[1]).decode() for url in data_urls]
    assert len(figures) == 5
    assert not any("<script" in svg for svg in figures)
    assert sum("温度" in svg for svg in figures) == 2
    assert sum("line 52" in svg for svg in figures) == 1
    assert "largest residual is in line 72" in page.text
    assert "2,500,000" in page.text
    assert "normalized residual in the column <target>_surprise" in page.text

    held_out = pd.read_csv(directory / "held_out.csv", index_col="line")
    assert held_out.columns[0].startswith("'=price")
    assert (held_out.iloc[:, 0] == y.round()).all()
    assert held_out.iloc[:, 4].nlargest(2).index.tolist() == [72, 52]
    effect = json.loads((directory / "report.json").read_text())["effects"][frame.columns[2]][0]
    assert effect["input"] == "温度"
    assert min(effect["spread"]) > 0

    summary = format_report(model.report)
    assert "\x1b" not in summary
    assert not re.search(r"\de\+", summary)
    with pytest.raises(InputError, match="already"):
        jaxnn.write_report(directory, model)


def test_loaded_model_renders_html_but_write_report_raises(rng, tmp_path):
    x = rng.random(60)
    jaxnn.save(tmp_path / "m.npz", fit_small_model({"x": x, SCRIPT: x**2}, SCRIPT))
    model = jaxnn.load(tmp_path / "m.npz")
    page = ParsedPage(model._repr_html_())
    assert "script" not in page.tags
    assert f"the model predicts {SCRIPT} with a mean absolute error of" in page.text
    with pytest.raises(InputError, match="has no training rows"):
        jaxnn.write_report(tmp_path / "out", model)


def test_binary_target_raises_as_text_and_warns_as_numbers(rng):
    x = rng.random(60)
    message = "'y' is binary.*classifier"
    with pytest.raises(InputError, match=message):
        fit_small_model(x, np.where(x > 0.5, "yes", "no"))
    assert re.search(message, format_report(fit_small_model(x, 1 * (x > 0.5)).report))
    assert not re.search(message, format_report(fit_small_model(x, x**2).report))
