"""Synthetic hospitals with planted truth: tables, fundus photos and angiograms. No patient stands behind any of it."""

from glaucofed.synthetic.consortium import cohort, write_consortium, write_source
from glaucofed.synthetic.course import HOSPITALS, Hospital, truth
from glaucofed.synthetic.drawing import CAMERAS, Camera, Drawing, draw_angiogram, draw_fundus
from glaucofed.synthetic.tables import BIOMARKERS, DEFINITIONS, LINKS, Link

__all__ = [
    "BIOMARKERS",
    "CAMERAS",
    "DEFINITIONS",
    "HOSPITALS",
    "LINKS",
    "Camera",
    "Drawing",
    "Hospital",
    "Link",
    "cohort",
    "draw_angiogram",
    "draw_fundus",
    "truth",
    "write_consortium",
    "write_source",
]
