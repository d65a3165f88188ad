def plan(*a):
    raise NotImplementedError
