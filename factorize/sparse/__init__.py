"""The mathematics, on arrays alone: solvers, the learner and top lists."""
