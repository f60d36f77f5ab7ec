"""What a model keeps of its training rows, and how later rows are judged against that."""
