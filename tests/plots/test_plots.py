import numpy as np
import pytest

from imrd_device import load_protocol, load_scanner, read_record, scan
from imrd_device.plots.record import record_figure
from imrd_device.plots.report import write_report
from imrd_device.plots.timeline import timeline_figure, words_figure
from imrd_device.plots.traces import trace
from imrd_device.plots.trends import trends_figure
from imrd_device.program.compiler import compile_timeline


def line(axes, name):
    return next(each for each in axes.lines if each.get_label() == name).get_ydata()


def test_a_protocol_and_its_words_show_the_same_rf():
    timeline, scanner = load_protocol("gradientless").timeline(), load_scanner("ideal")
    words = compile_timeline(timeline, scanner).words
    for figure in (timeline_figure("", timeline, scanner), words_figure("", words, scanner)):
        assert line(figure.axes[0], "About x").max() == pytest.approx(0.5 / 60e-6 / 1e3, rel=1e-3)
        assert 0.1 < np.nanmax(line(figure.axes[3], "csf")) <= 1


def test_the_drawn_fit_follows_the_drawn_signal():
    signal = record_figure(read_record(scan("gradientless").file)).axes[0]
    peak = np.nanmax(line(signal, "In phase"))
    assert np.nanstd(line(signal, "In phase") - line(signal, "Fit")) == pytest.approx(peak / 500, rel=0.2)


def test_many_short_readouts_are_drawn_by_their_centres():
    values = np.tile([0.0, 1, 0], 1000)
    assert trace(np.arange(3000.0), values, np.full(1000, 3), None)[1].tolist() == [1] * 1000
    assert np.isnan(trace(np.arange(3000.0), values, np.full(1000, 3), (0, 8))[1]).sum() == 2


def test_trends_show_valid_volumes_and_mark_the_rest():
    results = [scan("gradientless", console=f"sim://?{query}") for query in ("lesion_ml=1", "phantom=empty")]
    volumes = trends_figure([read_record(result.file).summary for result in results]).axes[0]
    assert line(volumes, "lesion").tolist() == [results[0].volume_ml]
    assert len(line(volumes, "no valid decision")) == 1


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    result = scan("gradientless", subject="{{ 7 * 7 }}", note="<script>alert(1)</script>")
    write_report(read_record(result.file), tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    for expected in (f"{result.volume_ml:.2f} mL", "{{ 7 * 7 }}", "&lt;script&gt;", "Research use only"):
        assert expected in page
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:image/png') == 1
