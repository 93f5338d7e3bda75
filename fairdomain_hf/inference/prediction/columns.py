from fairdomain_hf.inference.prediction.saving import result_columns  # noqa: F401
