import numpy as np
import pytest

from tsdar.errors import InputError


@pytest.mark.parametrize("format", ["xtc", "trr", "nc", "h5", "dcd"])
@pytest.mark.parametrize("times", [np.arange(30), np.zeros(30)], ids=["frame numbers", "zeros"])
def test_an_interval_that_the_file_does_not_give_is_asked_for(run, save, opened, coordinates, format, times):
    run.time = times
    path = save(run, format)
    with pytest.raises(InputError, match=r"my run .*--frame-interval.*frame_interval"):
        opened(path, run)
    trajectory = opened(path, run, interval_ps=5.0, stride=2)
    assert (len(coordinates(trajectory)), trajectory.interval_ps, trajectory.notes) == (15, 10.0, [])


@pytest.mark.parametrize(
    ("start", "interval"),
    [(0, 0.002), (500.00003, 1), (1e4, 0.1), (3e5, 0.25), (1e7, 10), (5e7, 200), (-40, 2.5)],
)
def test_single_precision_jitter_leaves_the_interval_exact(run, save, opened, coordinates, start, interval):
    long_run = run[np.arange(600) % 30]
    long_run.time = start + interval * np.arange(600)
    trajectory = opened(save(long_run, "xtc"), run)
    assert (len(coordinates(trajectory)), trajectory.interval_ps) == (600, interval)


def test_a_given_interval_that_contradicts_the_times_is_used_and_named(run, save, opened):
    trajectory = opened(save(run, "xtc"), run, interval_ps=1.0)
    assert trajectory.interval_ps == 1.0
    assert "0.2 ps apart, which contradicts the given frame interval of 1 ps" in trajectory.notes[0]


@pytest.mark.parametrize("frame", [7, 20])
@pytest.mark.parametrize(("jump", "word"), [(-0.2, "repeated"), (0.2, "uneven"), (-50, "uneven")])
def test_a_break_in_the_times_is_named(run, save, opened, coordinates, frame, jump, word):
    run.time[frame:] += jump
    path = save(run, "xtc")
    with pytest.raises(InputError, match=f"my run has {word} times.* at frame {frame},"):
        coordinates(opened(path, run))
    trajectory = opened(path, run, interval_ps=0.2)
    assert len(coordinates(trajectory)) == 30
    assert [f"at frame {frame}," in note for note in trajectory.notes] == [True]


def test_a_single_frame_has_no_interval(run, save, opened):
    with pytest.raises(InputError, match="single frame"):
        opened(save(run[0], "xtc"), run)
