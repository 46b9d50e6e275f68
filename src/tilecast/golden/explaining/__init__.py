"""`explain`: finding out why a dump differs."""
