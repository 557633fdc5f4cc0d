"""Cameras, keypoints, matching, poses and rendering."""
