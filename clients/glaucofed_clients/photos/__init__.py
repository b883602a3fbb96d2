"""Preparing fundus photos, without torch. A photo is an RGB array: (height, width, 3), uint8."""
