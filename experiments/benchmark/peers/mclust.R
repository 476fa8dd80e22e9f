# Mclust with its defaults, on the rows whose last column is 0. Writes each row's group and log density.
suppressMessages(library(mclust))
arguments <- commandArgs(trailingOnly = TRUE)
table <- as.matrix(read.csv(arguments[1], header = FALSE))
x <- table[, -ncol(table), drop = FALSE]
fitted <- table[, ncol(table)] == 0
x <- x[, apply(x[fitted, , drop = FALSE], 2, var) > 0, drop = FALSE]
# Above 15 columns its two slowest models are left out.
models <- if (ncol(x) > 15) setdiff(mclust.options("emModelNames"), c("EVE", "VVE"))
set.seed(0)
spent <- system.time(fit <- Mclust(x[fitted, ], modelNames = models, verbose = FALSE))
density <- dens(data = x, modelName = fit$modelName, parameters = fit$parameters, logarithm = TRUE)
out <- cbind(predict(fit, x)$classification, density)
write.table(out, arguments[2], sep = ",", row.names = FALSE, col.names = FALSE)
cat(spent[["user.self"]] + spent[["sys.self"]])
