from matplotlib import pyplot

from jaxnn.plotting import create_figure


def test_show_displays_figure_through_pyplot(monkeypatch):
    shown = []
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    figure, _ = create_figure(2, 2)
    figure.show()
    pyplot.close(figure)
    assert shown == [figure]
