"""Forward passes that compute each distinct prefix once, and the decode loop on top of them."""
