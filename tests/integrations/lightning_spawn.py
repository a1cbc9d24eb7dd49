"""A process that has Lightning pickle its model and spawn two ranks, as `ddp_spawn` does."""

import atexit
import os
import sys

from lightning.pytorch.strategies import DDPStrategy
from torch import distributed

from tests.integrations.lightning_model import Scripted, loader, make_trainer, r2_for_each_stage
from tests.integrations.lightning_repeats import R2, y, y_pred
from tests.integrations.support import join_ranks


class SpawnThroughAFile(DDPStrategy):
    """The ranks meet through a file, since PyTorch's TCP store listens on every interface."""

    def setup_distributed(self):
        join_ranks(2)
        super().setup_distributed()

    def teardown(self):
        # Freeing a DDP model can deadlock, so a rank that succeeded keeps it and ends at once.
        if distributed.is_initialized() and sys.exception() is None:
            atexit.register(lambda _: os._exit(0), self.model)
        super().teardown()


if __name__ == "__main__":
    del os.environ["LOCAL_RANK"]
    os.environ["MASTER_PORT"] = "0"  # unused, but Lightning would otherwise look for one
    strategy = SpawnThroughAFile(start_method="spawn")
    trainer = make_trainer(sys.argv[1], devices=2, strategy=strategy, max_epochs=1)
    trainer.fit(Scripted(r2_for_each_stage()), loader(y, y_pred), loader(y, y_pred))
    assert trainer.callback_metrics["fit"].item() == R2
    assert trainer.callback_metrics["val"].item() == R2
