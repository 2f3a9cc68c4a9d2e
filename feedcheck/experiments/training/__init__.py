"""`feedcheck run`: does the storage keep these GPUs busy, and if not, why?"""
