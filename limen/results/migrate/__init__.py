"""All that LIMEN knows of the formats of earlier releases. Other code sees only today's records."""
