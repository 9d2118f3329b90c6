"""`plait serve`: a language model behind OpenAI's protocol."""
