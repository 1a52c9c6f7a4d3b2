"""A million samples through the real API, queue and database, from workers that decode nothing."""
