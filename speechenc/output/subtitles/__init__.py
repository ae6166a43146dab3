"""Transcripts as `srt` and `vtt`."""
