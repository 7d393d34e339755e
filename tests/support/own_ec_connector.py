from vllm.distributed.ec_transfer.ec_connector.example_connector import ECExampleConnector


class MixesImagesUp(ECExampleConnector):
    """Loads the first image's embedding for every image."""

    first = None

    def __init__(self, vllm_config, role):
        super().__init__(vllm_config, role)
        self._storage_path = "shared/tmp"

    def _generate_filename_debug(self, mm_hash):
        self.first = self.first or mm_hash
        return super()._generate_filename_debug(self.first)
