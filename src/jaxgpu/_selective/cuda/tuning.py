class Tuning:
    pass
