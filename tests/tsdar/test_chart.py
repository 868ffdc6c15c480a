import numpy as np

from tests.support.two_states import TWO_STATES
from tsdar.chart import BINS_PER_LEG, LEG_LEVELS, Chart


def test_a_frame_on_a_crest_goes_to_the_nearest_route_even_if_it_is_further_along_another():
    tops = np.array([[0.0, 1], [0, 1], [0, -1], [0, -1]])
    chart = Chart(
        saved_model=TWO_STATES.to_bytes(),
        bottoms=np.array([[-1.0, 0], [1, 0]]),
        routes=[(0, 1), (0, 1)],
        directions=np.array([[1.2, -1.2, 1, -1], [0, 0, 0, 0]]),
        offsets=np.array([1.2, 1.2, 1, 1]),
        tops=tops,
    )
    legs, levels = np.divmod(
        chart.locate(np.array([[-0.01, 1], [0.01, 1], [-0.01, -1], [0.01, -1]])), BINS_PER_LEG
    )
    assert legs.tolist() == [0, 1, 2, 3] and (levels >= LEG_LEVELS).all()
    assert [chart.core_of(bottom) for bottom in chart.bottoms] == [0, 1]
