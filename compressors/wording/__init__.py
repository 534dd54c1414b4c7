"""Rules for what people and agents mean by their words, in Chinese and English."""
