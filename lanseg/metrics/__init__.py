"""Scores: pixel IoU, and the official rules of TuSimple, CULane and ApolloScape."""
