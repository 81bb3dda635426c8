"""Instruments that every kind of pipeline shares: timers, the consumer's meter, sizes."""
