"""`method: adaptive`. `method` is the token step, a guide is what one attribute asks of it, and `config` tunes both."""
