"""The data of a corpus's federations: drawn at random, or cut from the pre-training splits."""
