"""What a full-size batch of each GPU recipe takes of the head's and the learner's memory."""
