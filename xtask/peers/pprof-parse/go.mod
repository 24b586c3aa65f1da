module pprof-parse

go 1.26.8

require github.com/google/pprof v0.0.0-20261207092506-5fc685c84086
