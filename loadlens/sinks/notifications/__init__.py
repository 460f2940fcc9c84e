"""Notifications of alerts and weekly summaries, sent by Apprise."""
