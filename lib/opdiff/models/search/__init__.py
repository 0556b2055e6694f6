"""Where two eager models part: the error of every layer on the baseline's inputs."""
