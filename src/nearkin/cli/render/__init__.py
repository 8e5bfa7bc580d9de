"""Output for a person at a terminal.

All text passes through `escape_control_characters`, so that data cannot control the terminal.
`tables` and `progress_bars` use Rich, and are imported only when they are needed.
"""
