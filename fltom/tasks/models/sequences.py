"""The built-in model for token ids and time series."""

from torch import Tensor, nn

from fltom.tasks.models.classifiers import Shape

EMBEDDED, WIDTH = 24, 96


class SequenceModel(nn.Module):
    """One causal LSTM layer over `(inputs, steps)` ids or `(inputs, steps, features)` values."""

    def __init__(self, shape: Shape, classes: int, vocabulary: int, *, pooled: bool) -> None:
        """If it is `pooled`, it answers once for an input, from the mean over the steps, and not once for each."""
        super().__init__()
        if len(shape) != (1 if vocabulary else 2):
            raise ValueError(f"lstm is for token ids or (steps, features), not {shape}: see --data.inputs raw")
        self.embed = nn.Embedding(vocabulary, EMBEDDED) if vocabulary else nn.Identity()
        self.lstm = nn.LSTM(EMBEDDED if vocabulary else shape[1], WIDTH, batch_first=True)
        self.head, self.pooled = nn.Linear(WIDTH, classes), pooled

    def forward(self, inputs: Tensor) -> Tensor:
        states = self.lstm(self.embed(inputs))[0]
        return self.head(states.mean(1) if self.pooled else states)
