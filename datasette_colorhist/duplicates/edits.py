"""Decide whether a file that was overwritten still shows the same image.

The file's path is evidence already, so this accepts retouching that `check` would reject.
"""

import numpy as np

from ..imaging.rotation import rotate_jpeg
from .overlay import Overlay, Schedule, align_overlay
from .placement import Placement, estimate_placements
from .thumbnail import Thumbnail, parse_thumbnail

_ALIGNMENT = Schedule(((24, 0.2), (28, 0.3), (40, 0.4), (64, 0.55)), high_pass=False)
# Two products of the same shape and pose align, but rarely with this correlation.
_VERIFICATION = Schedule(((64, 0.8),), high_pass=False)
# In degrees, for an image that was straightened.
_ANGLES = (2, -2, 4, -4, 6, -6, 8, -8)
# A thumbnail has no detail to compare if its long side, or its range of luma, is at most this.
_MAX_BLANK_SIDE = 32
_MAX_BLANK_RANGE = 12


def is_edit(old_thumbnail: bytes | None, new_thumbnail: bytes | None) -> bool:
    """Return True if the two JPEGs have detail that aligns, or if there is none to compare."""
    old, new = parse_thumbnail(old_thumbnail), parse_thumbnail(new_thumbnail)
    if old is None or new is None or (_is_blank(old) and _is_blank(new)):
        return True
    rotated = (Thumbnail(rotate_jpeg(old_thumbnail or b"", angle)) for angle in _ANGLES)
    return _can_align(old, new) or any(_can_align(thumbnail, new) for thumbnail in rotated)


def _can_align(old: Thumbnail, new: Thumbnail) -> bool:
    scale = np.divide(new.planes.shape[1:], old.planes.shape[1:]) * old.side / new.side
    same_frame = Placement(False, scale, np.zeros(2))
    for placement in same_frame, *estimate_placements(old.keypoints, new.keypoints):
        initial = Overlay.from_placement(old, new, placement)
        # Large retouching can pull the alignment away from a placement that was correct.
        for overlay in initial, align_overlay(initial, _ALIGNMENT):
            if overlay and align_overlay(overlay, _VERIFICATION):
                return True
    return False


def _is_blank(thumbnail: Thumbnail) -> bool:
    return bool(
        thumbnail.side <= _MAX_BLANK_SIDE or np.ptp(thumbnail.planes[0]) <= _MAX_BLANK_RANGE
    )
