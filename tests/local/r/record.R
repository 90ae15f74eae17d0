# Record R's exact loess and lowess on inputs.json, in answers.json: one case a line.
# Run it from the repository's root. It needs the package jsonlite.

library(jsonlite)
options(warn = 2) # Stop at a warning: R's answer for a singular window is no reference.

folder <- "tests/local/r"
decimals <- 10 # Each y has an sd near 1, and the tests allow 1e-8 of that.

loess_settings <- function(n_predictors) {
  grid <- function(span, degree, normalize = TRUE) {
    expand.grid(
      span = span, degree = degree, family = c("gaussian", "symmetric"),
      weighted = c(FALSE, TRUE), normalize = normalize, stringsAsFactors = FALSE
    )
  }
  if (n_predictors > 1) {
    return(grid(c(0.5, 0.75, 1.5), 0:2, normalize = c(TRUE, FALSE)))
  }
  # Of 50 rows, a span of 0.5799999 takes 29, as 0.58 does; 0.579999 takes 28.
  rbind(grid(c(0.3, 0.75, 1, 1.5), 0:2), grid(c(0.58, 0.5799999, 0.579999), 1)[1:3, ])
}

loess_case <- function(data, setting) {
  x <- data$x
  y <- data$y
  weights <- if (setting$weighted) data$weights else rep(1, length(y))
  fit <- loess(
    y ~ x,
    weights = weights, span = setting$span, degree = setting$degree, family = setting$family,
    normalize = setting$normalize, surface = "direct", statistics = "exact"
  )
  # With se = TRUE, a robust fit's values ignore the prior weights, so they are asked for apart.
  errors <- predict(fit, data$x_new, se = TRUE)
  answers <- list(
    fitted = fitted(fit),
    predicted = predict(fit, data$x_new),
    se_fit = errors$se.fit,
    residual_scale = errors$residual.scale,
    df = errors$df
  )
  c(as.list(setting), lapply(answers, function(values) round(as.vector(values), decimals)))
}

lowess_settings <- expand.grid(f = c(0.2, 0.3, 0.58, 2 / 3, 1, 1.5), iter = c(0, 1, 3))

lowess_case <- function(data, setting) {
  x <- data$x[, 1]
  fitted <- numeric(length(x))
  fitted[order(x)] <- lowess(x, data$y, f = setting$f, iter = setting$iter, delta = 0)$y
  c(as.list(setting), list(fitted = round(fitted, decimals)))
}

json_lines <- function(name, data, settings, run) {
  vapply(seq_len(nrow(settings)), function(i) {
    toJSON(c(list(data = name), run(data, settings[i, ])), auto_unbox = TRUE, digits = NA)
  }, character(1))
}

inputs <- fromJSON(file.path(folder, "inputs.json"))
loess_lines <- character()
lowess_lines <- character()
for (name in names(inputs)) {
  data <- inputs[[name]]
  loess_lines <- c(loess_lines, json_lines(name, data, loess_settings(ncol(data$x)), loess_case))
  if (ncol(data$x) == 1) {
    lowess_lines <- c(lowess_lines, json_lines(name, data, lowess_settings, lowess_case))
  }
}

writeLines(
  c(
    sprintf('{"version": "%s",', R.version.string),
    '"loess": [', paste(loess_lines, collapse = ",\n"), "],",
    '"lowess": [', paste(lowess_lines, collapse = ",\n"), "]}"
  ),
  file.path(folder, "answers.json")
)
