"""k-means with limits on the clusters' sizes (Bradley, Bennett and Demiriz, 2000).

Each assignment is a transportation problem. Its dual has a *price* for each cluster, and a row goes
where its cost plus the price is least. So a row needs only a few *candidates*: the cheapest
clusters under prices that are nearly right.

lloyd          Lloyd's algorithm with that assignment
assignment     finding such prices, and proving that no row needed another candidate
supplies       equal rows as one, and samples of them
candidates     each row's cheapest clusters
transport      the minimum-cost flow over the candidates
pairing_heap   its priority queues
"""
