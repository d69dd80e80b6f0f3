def attach(run, named):
    return lambda: None


def register():
    pass
