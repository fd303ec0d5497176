module sparkinfer.invalid/sparkinfer

go 1.24
