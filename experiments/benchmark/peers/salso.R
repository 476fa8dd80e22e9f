# salso's search under the variation of information, on one core. Writes the partition.
args <- commandArgs(TRUE)
draws <- as.matrix(read.csv(args[1], header = FALSE))
set.seed(1)
seconds <- system.time(found <- salso::salso(draws, loss = salso::VI(), nCores = 1))[["elapsed"]]
write(as.integer(found), args[2], 1)
cat("\n", seconds, "\n")
