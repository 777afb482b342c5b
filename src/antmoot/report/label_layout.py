"""Positions a chart's labels so that none overlaps another label or a point."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Labels are set in a 12 px monospace font, so that their size is known without a browser.
CHARACTER_WIDTH = 7.4
LINE_HEIGHT = 16
CLEARANCE = 8


class Point(NamedTuple):
    x: float
    y: float


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: Box) -> bool:
        overlaps_horizontally = self.left < other.right and other.left < self.right
        return overlaps_horizontally and self.top < other.bottom and other.top < self.bottom

    def get_nearest_point(self, point: Point) -> Point:
        return Point(min(max(point.x, self.left), self.right), min(max(point.y, self.top), self.bottom))

    def get_distance(self, point: Point) -> float:
        return math.dist(point, self.get_nearest_point(point))

    def intersects_segment(self, start: Point, end: Point) -> bool:
        if not self.overlaps(
            Box(min(start.x, end.x), min(start.y, end.y), *map(max, start, end, strict=True))
        ):
            return False
        sides = {
            (end.x - start.x) * (y - start.y) > (end.y - start.y) * (x - start.x)
            for x in (self.left, self.right)
            for y in (self.top, self.bottom)
        }
        return len(sides) == 2


Segment = tuple[Point, Point]


@dataclass(frozen=True)
class Label:
    text: str
    box: Box
    leader: Point | None
    """The end of a leader line from the point, if the label is distant from it or near another point."""


def place_labels(
    texts: Sequence[str], points: Sequence[Point], lines: Sequence[Segment], area: Box
) -> list[Label] | None:
    """Return a label for each point, or None if `area` is too small. Dense regions are labelled first."""
    occupied_boxes = [Box(x - CLEARANCE, y - CLEARANCE, x + CLEARANCE, y + CLEARANCE) for x, y in points]
    segments, labels = list(lines), {}
    densities = [sum(1 / (CLEARANCE + math.dist(point, other)) for other in points) for point in points]
    for index in sorted(range(len(points)), key=lambda index: -densities[index]):
        point = points[index]
        if not (
            box := _select_box(_generate_boxes(texts[index], point, area), point, occupied_boxes, segments)
        ):
            return None
        is_ambiguous = any(
            box.get_distance(other) < box.get_distance(point) + 6 for other in points if other != point
        )
        leader = (
            box.get_nearest_point(point) if is_ambiguous or box.get_distance(point) > 2 * CLEARANCE else None
        )
        labels[index] = Label(texts[index], box, leader)
        occupied_boxes.append(Box(box.left - 4, box.top, box.right + 4, box.bottom))
        segments.append((point, box.get_nearest_point(point)))
    return [labels[index] for index in range(len(points))]


def _generate_boxes(text: str, point: Point, area: Box) -> Iterator[Box]:
    width = CHARACTER_WIDTH * len(text)
    x_offsets = [
        left
        for multiple in (1, 3, 6)
        for left in (multiple * CLEARANCE + 1, -multiple * CLEARANCE - 1 - width)
    ]
    max_steps = math.ceil((area.bottom - area.top) / CLEARANCE)
    for step in sorted(range(-max_steps, max_steps), key=abs):
        top = point.y - LINE_HEIGHT / 2 + step * (CLEARANCE + 0.5)
        if area.top <= top <= area.bottom - LINE_HEIGHT:
            for offset in x_offsets:
                left = min(max(point.x + offset, area.left), area.right - width)
                yield Box(left, top, left + width, top + LINE_HEIGHT)


def _select_box(
    candidates: Iterator[Box], point: Point, occupied_boxes: Sequence[Box], lines: Sequence[Segment]
) -> Box | None:
    """Return the nearest free box, with penalties for covering a line and for a leader that crosses a box."""
    best_box, min_penalty = None, math.inf
    obstacles = [box for box in occupied_boxes if box.get_distance(point) > 0]
    for box in candidates:
        if box.get_distance(point) < min_penalty and not any(map(box.overlaps, occupied_boxes)):
            covered_line_count = sum(box.intersects_segment(*line) for line in lines)
            crossed_box_count = sum(
                other.intersects_segment(point, box.get_nearest_point(point)) for other in obstacles
            )
            if (
                penalty := box.get_distance(point) + 14 * covered_line_count + 40 * crossed_box_count
            ) < min_penalty:
                best_box, min_penalty = box, penalty
    return best_box
