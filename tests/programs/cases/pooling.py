from vllm import LLM

embedder = LLM("all-minilm-l12-v2", runner="pooling", enforce_eager=True)
print([len(each.outputs.embedding) for each in embedder.embed(["A cat", "A dog on a mat"], use_tqdm=False)])
ranker = LLM("bge-reranker-v2-m3", runner="pooling", enforce_eager=True, max_model_len=256)
print(len(ranker.score("Pets", ["A cat", "A car", "A dog"], use_tqdm=False)))
