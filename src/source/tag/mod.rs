//! What every kind of tag shares: from a raw value to a reading.
