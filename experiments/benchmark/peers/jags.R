# The growth model in JAGS: 15 components, and independent normal means, since JAGS cannot sample
# the normal-inverse-Wishart here. Writes the draws of K, sigma, mu and tau.
args <- commandArgs(TRUE)
visits <- read.csv(args[1], header = FALSE)
text <- "model {
  for (v in 1:V) {
    for (k in 1:4) { spent[v, k] <- max(min(t[v], edge[id[v], k + 1]) - edge[id[v], k], 0) }
    y[v] ~ dnorm(a[id[v]] + inprod(beta[id[v], ], spent[v, ]), 1 / sigma^2)
  }
  for (i in 1:N) {
    a[i] ~ dnorm(mu, 1 / tau^2)
    z[i] ~ dcat(w)
    beta[i, 1:4] ~ dmnorm(m[z[i], ], P[z[i], , ])
    edge[i, 1] <- 0
    edge[i, 5] <- 1
    for (k in 1:3) { edge[i, k + 1] ~ dunif((k - 1) / 3, k / 3) }
    one[i] ~ dbern(prod(edge[i, 2:5] - edge[i, 1:4]))
  }
  left[1] <- 1
  for (c in 1:14) {
    stick[c] ~ dbeta(1, alpha) T(, 0.9999)
    w[c] <- stick[c] * left[c]
    left[c + 1] <- left[c] * (1 - stick[c])
  }
  w[15] <- left[15]
  for (c in 1:15) {
    m[c, 1:4] ~ dmnorm(zero, 0.01 * identity)
    P[c, 1:4, 1:4] ~ dwish(identity, 5)
  }
  alpha ~ dgamma(2, 4)
  mu ~ dnorm(0, 1 / 25)
  sigma ~ dt(0, 1 / 25, 1) T(0, )
  tau ~ dt(0, 1 / 25, 1) T(0, )
}"
n <- max(visits$V1)
data <- list(id = visits$V1, t = visits$V2, y = visits$V3, V = nrow(visits), N = n, one = rep(1, n), zero = rep(0, 4), identity = diag(4))
start <- list(z = rep(1:4, length.out = n), sigma = 0.5, tau = 1, .RNG.name = "base::Mersenne-Twister", .RNG.seed = 1)
model <- rjags::jags.model(textConnection(text), data, start, n.adapt = 500, quiet = TRUE)
seconds <- system.time(
  draws <- rjags::jags.samples(model, c("z", "sigma", "mu", "tau"), as.integer(args[3]), progress.bar = "none")
)[["elapsed"]]
k <- apply(draws$z[, , 1], 2, function(z) length(unique(z)))
write.table(cbind(k, c(draws$sigma), c(draws$mu), c(draws$tau)), args[2], sep = ",", row.names = FALSE, col.names = FALSE)
cat("\n", seconds, "\n")
