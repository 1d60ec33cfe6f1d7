"""Sides and lobes, numbered as lungmask numbers them."""

from enum import IntEnum


class Side(IntEnum):
    RIGHT = 1
    LEFT = 2


class Lobe(IntEnum):
    LEFT_UPPER = 1
    LEFT_LOWER = 2
    RIGHT_UPPER = 3
    RIGHT_MIDDLE = 4
    RIGHT_LOWER = 5

    @property
    def side(self) -> Side:
        return Side.LEFT if self <= Lobe.LEFT_LOWER else Side.RIGHT
