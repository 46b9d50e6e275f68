"""What Ascend devices offer, and requests to them with their defaults filled in."""
