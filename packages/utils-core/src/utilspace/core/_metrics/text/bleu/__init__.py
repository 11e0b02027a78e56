"""BLEU: one n-gram counter under two scores."""
