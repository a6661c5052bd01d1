import numpy as np

from clawtree.trainer.attention.tiles import Tile, plan_tiles


def test_the_worked_example():
    depths = np.array([0, 1, 2, 3, 4, 5, 6, 5])
    ends = np.array([8, 8, 8, 8, 8, 7, 7, 8])
    assert plan_tiles([np.arange(3), np.arange(3, 8)], depths, ends, window=None, block=None) == [
        Tile(queries=slice(0, 5), source=1, keys=slice(0, 5), runs=(0, 4, 5)),
        Tile(queries=slice(0, 5), source=0, keys=slice(0, 3)),
        Tile(queries=slice(4, 5), source=1, keys=slice(0, 2)),
    ]
