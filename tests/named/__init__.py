import stepbox


def run(pool, name, code, **options):
    with pool.attach(name, **options) as session:
        return session.run(code)


class Shop:
    def __init__(self):
        self.made = []
        self.tools = [self.quote, self.pay]

    def quote(self):
        self.made.append("quote")
        return 5

    def pay(self, amount):
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause("Sure?")
        self.made.append(amount)
        return "paid"
