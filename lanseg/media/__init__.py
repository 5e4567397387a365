"""Images, video and streams in; video out."""
