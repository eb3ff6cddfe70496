"""Keypoints: local features that can be matched between an image and its edited copies."""
