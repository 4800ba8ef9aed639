"""The solvers that sweep over an FM's weights one at a time: ALS and Gibbs sampling."""
