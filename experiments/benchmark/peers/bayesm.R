# bayesm's DP mixture with its grid priors pinned to the benchmark's model. Writes the draws of K.
args <- commandArgs(TRUE)
y <- as.matrix(read.csv(args[1], header = FALSE))
near <- function(value) value + c(-1e-6, 1e-6)
df <- ncol(y) + 2
# alpha = exp(digamma(Istar)) / (Euler's constant + log n), solved for alpha = 1.
istar <- uniroot(function(i) digamma(i) - log(-digamma(1) + log(nrow(y))), c(1, 100), tol = 1e-10)$root
prior <- list(
  lambda_hyper = list(alim = near(0.1), nulim = near(log(3)), vlim = near(0.25 / df)),
  Prioralpha = list(Istarmin = istar - 1e-4, Istarmax = istar + 1e-4, power = 0.8)
)
set.seed(1)
mcmc <- list(R = as.integer(args[3]), keep = 1, nprint = 0, maxuniq = 200, SCALE = FALSE, gridsize = 2)
seconds <- system.time(fit <- bayesm::rDPGibbs(Prior = prior, Data = list(y = y), Mcmc = mcmc))[["elapsed"]]
write(fit$Istardraw, args[2], 1)
cat("\n", seconds, "\n")
