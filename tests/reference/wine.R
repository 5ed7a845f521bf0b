# Writes wine.json. Run it in this directory with the path of a CSV file of softclust.datasets.wine().features.
library(cluster)
library(e1071)
library(jsonlite)

x <- as.matrix(read.csv(commandArgs(trailingOnly = TRUE)[1]))
z <- scale(x)
start_rows <- c(1, 60, 131)

cmeans_fit <- cmeans(x, x[start_rows, ], m = 2, iter.max = 5000, control = list(reltol = 1e-16))
scaled_fit <- cmeans(z, z[start_rows, ], m = 2, iter.max = 5000, control = list(reltol = 1e-16))
create_case <- function(source, partition) list(source = source, partition = unname(round(partition, 8)))

write_json(
  list(
    start_rows = start_rows - 1,
    cmeans = create_case("e1071 cmeans, unscaled", cmeans_fit$membership),
    cmeans_scaled = create_case("e1071 cmeans, scaled", scaled_fit$membership),
    pam = list(source = "cluster pam, unscaled", medoids = sort(pam(x, 3)$id.med) - 1)
  ),
  "wine.json",
  auto_unbox = TRUE,
  digits = NA
)
