"""What a run keeps of its earlier launches when it resumes."""
