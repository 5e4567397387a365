"""Running a model on images and video, and writing what it finds."""
